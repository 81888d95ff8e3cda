"""From media files to shards, and composed data."""
