SECRET_KEY = "only for tests"
USE_TZ = True
INSTALLED_APPS = ["shop.tenants"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": "shop.sqlite3",
        "OPTIONS": {"timeout": 60},
    }
}
