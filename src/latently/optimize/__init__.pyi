from .newton_method import newton as newton
