"""The result of a nightly run, as a Prefect artifact and a message to a webhook."""

import asyncio
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

from prefect.artifacts import create_markdown_artifact
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.blocks.webhook import Webhook

from firemlops.errors import TransientError, UserError, redact_credentials
from firemlops.orchestration.run_watchdog import disarm_watchdog


@dataclass(frozen=True)
class RunResult:
    decision: str
    version: int
    reasons: list[str]
    verdicts: int
    queued: int
    warnings: list[str]
    report: str | None

    def format_remarks(self) -> list[str]:
        counts = f"Collected {self.verdicts} verdicts, and queued {self.queued} images for review."
        return [counts, *(f"Warning: {warning}" for warning in self.warnings)]


@dataclass(frozen=True)
class Summary:
    title: str
    lines: list[str]
    document: dict[str, Any]

    @classmethod
    def from_result(cls, name: str, result: RunResult) -> Summary:
        lines = [*result.reasons, *result.format_remarks()]
        return cls(f"{name}: version {result.version} {result.decision}", lines, asdict(result))

    @classmethod
    def from_error(cls, name: str, error: Exception) -> Summary:
        cause = redact_credentials(str(error)) or type(error).__name__
        return cls(f"{name}: the night failed", [cause], {"decision": "failed", "error": cause})

    @property
    def markdown(self) -> str:
        """A code block, since reasons quote users' file names."""
        return textwrap.indent("\n".join(self.lines), "    ", lambda _: True)


def post_artifact(summary: Summary) -> None:
    create_markdown_artifact(f"# {summary.title}\n\n{summary.markdown}\n", "night", summary.title)
    disarm_watchdog()


def load_webhook(slug: str) -> NotificationBlock | Webhook:
    try:
        block = Block.load(slug)
    except ValueError:
        raise UserError(
            f"Prefect has no block {slug}, which is night.webhook in params.yaml"
        ) from None
    if not isinstance(block, NotificationBlock | Webhook):
        raise UserError(f"the block {slug} is neither a webhook nor a notification")
    return block


def serialize_block(block: Block) -> dict[str, Any]:
    """The result holds the block's secrets."""
    return block.model_dump(mode="json", context={"include_secrets": True})


def deserialize_block(fields: dict[str, Any]) -> Block:
    return Block.get_block_class_from_key(fields["block_type_slug"]).model_validate(fields)


def post_webhook(slug: str, summary: Summary) -> None:
    send_summary(load_webhook(slug), slug, summary)


def send_summary(block: Any, slug: str, summary: Summary) -> None:
    try:
        if isinstance(block, Webhook):
            asyncio.run(block.call({"title": summary.title, **summary.document})).raise_for_status()
        else:
            with block.raise_on_failure():
                block.notify(summary.markdown, summary.title)
    except Exception as error:  # its message would hold the secret address
        raise TransientError(f"the block {slug} failed with {type(error).__name__}") from None
