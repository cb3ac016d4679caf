"""Transcripts of conversations: recording, reading and judging them."""
