"""A Django shop on PostgreSQL, with a reminder and a nightly report. See shop/jobs.py.

pip install 'tickwell[postgres]' django
export DATABASE_URL=postgresql://app@localhost/shop SECRET_KEY=<a long random text>
python manage.py migrate
python manage.py serve_jobs    # beside your web server, in as many processes as you like
python manage.py test
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
