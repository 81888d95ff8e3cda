"""What would break a launch, and how to fix it. No check contacts a host that the user has not named."""
