def is_code(text):
    return text.startswith("code-")
