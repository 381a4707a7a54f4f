from functools import partial

from tests.support.antigravity import PRODUCTS, AntigravityHome

_LAYOUTS = {"first-ide": "windows", "ide": "macos"}  # only the editors' lists depend on the OS
HOMES = {
    product: partial(AntigravityHome, product=product, layout=_LAYOUTS.get(product, "linux"))
    for product in PRODUCTS
}
