"""Tests of jobs with several ranks."""
