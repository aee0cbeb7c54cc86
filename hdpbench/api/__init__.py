"""What `import hdpbench` offers above both the harness and the analysis."""
