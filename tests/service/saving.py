import uuid

from prefect.blocks.notifications import CustomWebhookNotificationBlock


def saved(block):
    """Saves a block on the current server, and names it as an eval file does."""
    name = f"block-{uuid.uuid4().hex[:8]}"
    block.save(name)
    return {"block": name}


def notifier(url):
    body = {"subject": "{{subject}}", "body": "{{body}}"}
    return saved(CustomWebhookNotificationBlock(name="team", url=url, json_data=body))
