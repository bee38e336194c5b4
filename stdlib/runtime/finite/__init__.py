"""Estimates on a finite horizon: the value, the bias of the step and the sensitivities."""
