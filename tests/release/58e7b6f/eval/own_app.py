def reply(request):
    part, number = request["input"].split()
    if number.endswith("3"):
        raise ValueError("no such code")
    return f"code-{part}-{number}"
