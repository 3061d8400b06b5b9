"""Looks for model files that `auditor` reads as another function than their runtime computes."""
