"""What the tests of the console do in a browser again and again."""


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def sign_in(page, gateway):
    assert page.request.post(f"{gateway.admin}/api/v1/session", data={"token": gateway.admin_token}).ok


def refresh(page):
    """As the page's timer does, only at once."""
    page.evaluate("dispatchEvent(new Event('outdated'))")


def fits_its_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
