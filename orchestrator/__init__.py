"""Runs a study: decides the jobs, hands them to Ray and keeps the records."""
