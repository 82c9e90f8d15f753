"""Clusters that this process starts and stops."""
