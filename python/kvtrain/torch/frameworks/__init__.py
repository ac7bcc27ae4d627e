"""What the integrations with Hugging Face and Lightning share."""
