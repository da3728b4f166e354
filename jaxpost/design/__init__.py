"""Planning a study: the chance of enough evidence, the data that give it, and the sample size."""

from jaxpost.design._evidence import evidence_probability, evidence_region
from jaxpost.design._sample_size import SampleSize, sample_size

__all__ = ["SampleSize", "evidence_probability", "evidence_region", "sample_size"]
