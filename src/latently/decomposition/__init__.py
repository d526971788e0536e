"""Principal components and factor models."""
