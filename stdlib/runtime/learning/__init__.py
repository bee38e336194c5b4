"""Episodic learning at run time: what pege, greedy, epsilon_greedy, thompson and fit share."""
