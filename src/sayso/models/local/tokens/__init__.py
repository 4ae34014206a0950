"""From prompts and verbalizers to token ids."""
