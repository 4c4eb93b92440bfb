from code_format import is_code


def grade(trial):
    return is_code(trial["answer"])


def is_polite(trial):
    return "go away" not in trial["answer"]
