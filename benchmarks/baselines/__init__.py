"""What a good engineer would write with the best other library."""
