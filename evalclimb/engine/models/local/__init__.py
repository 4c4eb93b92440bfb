"""Open models on the CPU, through CTranslate2."""
