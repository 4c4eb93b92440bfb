from code_format import is_code


def grade(trial):
    return is_code(trial["answer"])
