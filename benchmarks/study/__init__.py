"""Does pretraining pay? Models trained and scored on concerts and sound scenes composed from real recordings."""
