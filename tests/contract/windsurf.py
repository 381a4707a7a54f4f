from tests.support.windsurf import CascadeHome, DevinHome

HOMES = {}
SLOW_HOMES = {"cascade": CascadeHome, "devin": DevinHome}
