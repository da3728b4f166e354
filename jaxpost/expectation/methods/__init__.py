"""The methods for ψ, one to a file. `_choice` says which of them suit a batch."""
