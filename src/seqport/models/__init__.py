"""T5, BART and Pegasus, each written once over the backend's operations, with Hugging Face names and files."""
