from django.core.management.base import BaseCommand
from shop.jobs import serving

import tickwell


class Command(BaseCommand):
    help = "Runs the shop's jobs until Ctrl-C or SIGTERM."

    def handle(self, *args: object, **options: object) -> None:
        with serving():
            tickwell.wait_for_signal()
