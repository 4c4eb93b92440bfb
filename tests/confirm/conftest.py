from tests.review.browsing import chromium, sign_in

__all__ = ["chromium", "sign_in"]
