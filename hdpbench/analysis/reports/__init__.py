"""Whole pages: the HTML report and the leaderboard."""
