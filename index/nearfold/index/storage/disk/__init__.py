"""Durable files and SQLite databases, whatever they hold."""
