from evalclimb import Edit, Patch

LINES = ["Mend 1 and 3.", "Mend 5 and 7."]


def propose(brief):
    line = LINES[brief.round - 1]
    return Patch(why="Some odd cases fail.", edits=[Edit(file="prompt.md", old="", new=line)])
