"""Faster forms of some layers' steps. Each layer's own file has the plain form.

A form belongs here only if the plain one takes at least 15% longer: see docs/performance.md.
"""
