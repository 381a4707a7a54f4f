from tests.support.windsurf import CascadeHome, DevinHome

HOMES = {"cascade": CascadeHome, "devin": DevinHome}
