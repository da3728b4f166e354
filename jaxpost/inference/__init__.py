"""The posterior given data, for every family, and tables of marginals."""
