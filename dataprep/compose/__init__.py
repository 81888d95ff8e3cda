"""Composed concerts and sound scenes, whose answers are known by construction."""
