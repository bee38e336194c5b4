"""A compiler for stochastic control problems."""
