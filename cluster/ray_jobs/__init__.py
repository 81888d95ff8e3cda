"""Jobs on a standing Ray cluster: submitted through Ray Jobs, with Ray Train placing the ranks."""
