"""A small lab in one command: a real daemon, and devices that push real sample traces."""
