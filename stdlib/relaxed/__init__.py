"""What relaxed builds at compile time: the Hamiltonian over a law of actions, and the kernels that minimise it."""
