"""Plan the cost and latency of LLM generate-evaluate-retry loops."""
