"""What the stages share: models, apps, graders, the stored cases, trials and verdicts."""
