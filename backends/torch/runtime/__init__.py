"""What a solver compiled for torch carries. Only `opening` can be imported without torch."""
