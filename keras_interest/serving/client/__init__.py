"""Sends requests to an export, in this process or on a server."""
