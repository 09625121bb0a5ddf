"""The shape of a domain file. What the parts must mean to each other is in `consistency`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from outpost.domains.environment import expand
from outpost.domains.moments import MAX_DAYS

AUDIT = "_audit"

ActionName = Literal["create", "update", "transition", "notify", "archive", "delete", "workflow"]
Event = Literal["created", "updated", "transitioned", "notified", "archived", "deleted"]
FieldType = Literal["string", "integer", "number", "boolean", "date", "datetime", "json"]


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


def _expanded(value: object) -> object:
    return expand(value) if isinstance(value, str) else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _list(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int) else value


def _typed(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


def _given(value: object) -> object:
    if value is None:
        raise ValueError("it has no value")
    return value


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


Text = Annotated[str, BeforeValidator(_text)]
Names = Annotated[list[Text], BeforeValidator(_list)]
# Expanded as the file is read. URLs and paths are plain `Text`, expanded only when they are used.
Setting = Annotated[str, BeforeValidator(_expanded), BeforeValidator(_text)]
Switch = Annotated[bool, BeforeValidator(_expanded)]
Days = Annotated[int, Field(ge=0, le=MAX_DAYS), BeforeValidator(_expanded)]
# It may be left out but not left empty, since a forgotten filter would select every record.
Deliberate = Annotated[Text | None, BeforeValidator(_given)]
Word = BeforeValidator(_word)  # type: ignore[call-arg]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=_camel)


class FieldSpec(Spec):
    """A column, or with `from`, `by` and `field` a read-only lookup in another resource."""

    type: Annotated[FieldType, Word] | None = None
    default: Any = None
    source: Text | None = Field(default=None, alias="from")
    by: Text | None = None
    field: Text | None = None


class TransitionSpec(Spec):
    """A change of state that is allowed from the listed states."""

    sources: Names = Field(alias="from")
    to: Text


class ResourceSpec(Spec):
    """A table of records."""

    description: Text = ""
    table: Setting | None = Field(default=None, description="Default: the name in snake_case.")
    key: Text | None = Field(default=None, description="Default: the table's primary key.")
    state_field: Text = "status"
    retention_days: Days | None = None
    transitions: dict[str, TransitionSpec] = {}
    fields: dict[str, Annotated[FieldSpec, BeforeValidator(_typed)]] = {}

    @property
    def declared(self) -> bool:
        """Whether `init` can create its table."""
        return any(each.type for each in self.fields.values())


class PeopleSpec(Spec):
    """The resource that recipients are found in."""

    resource: Text
    roles: Text | None = Field(default=None, description="A field with roles, separated by commas.")
    addresses: dict[str, Text] = Field(
        default={}, description="The field that each channel sends to."
    )


class RuleSpec(Spec):
    """A condition that a record must meet after it is created or changed."""

    resource: Text
    require: Text
    message: Text | None = None


class RecipientsSpec(Spec):
    """The person whose key is in `field`, and everyone with one of `roles`."""

    field: Text | None = None
    roles: Names = []


class TemplateSpec(Spec):
    """Text with {field} and {#each records}...{/each}."""

    subject: Text = ""
    body: Text = ""


class NotificationSpec(Spec):
    """A message about each record that was acted on."""

    channels: Names
    recipients: RecipientsSpec = RecipientsSpec()
    template: TemplateSpec
    batched: bool = False


class StandaloneSpec(NotificationSpec):
    """A message that a history event sends, whichever schedule caused the event."""

    description: Text = ""
    resource: Text
    on: Annotated[list[Annotated[Event, Word]], BeforeValidator(_list)]
    when: Deliberate = None


class SourceSpec(Spec):
    """The records that a schedule acts on."""

    resource: Text
    filter: Deliberate = None
    table: Text | None = Field(default=None, description='"_audit" selects history events.')


class ActionSpec(Spec):
    action: Annotated[ActionName, Word] | None = None
    skip_if: Deliberate = None
    target: Text | None = None
    input: dict[str, Any] = {}
    transition: Text | None = None
    channels: Names = []
    recipients: RecipientsSpec = RecipientsSpec()
    template: TemplateSpec | None = None
    batched: bool = False
    destination: Text | None = None
    format: Annotated[Literal["csv", "jsonl"], Word] = "csv"
    delete_after_archive: bool = False
    workflow: Text | None = None
    notification: NotificationSpec | None = None


class TierSpec(ActionSpec):
    """An action for when a record's date is `daysUntil` days away."""

    description: Text = ""
    days_until: Annotated[int, Field(ge=-MAX_DAYS, le=MAX_DAYS)] | None = None
    tag: Text | None = None


class ScheduleSpec(ActionSpec):
    """An action at each slot of `recurrence`, or relative to a date on each record."""

    description: Text = ""
    enabled: Switch = True
    type: Annotated[Literal["recurring", "relative"], Word] | None = None
    recurrence: Setting | None = Field(default=None, description='"daily at 06:00", or cron text.')
    time_zone: Setting | None = None
    start_at: Setting | None = None
    source: SourceSpec | None = None
    relative_to: Text | None = None
    offset: Annotated[Setting | None, BeforeValidator(_given)] = Field(
        default=None, description='Such as "-90 days".'
    )
    tiers: list[TierSpec] = []
    catch_up: Annotated[Literal["all", "latest"], Word] = "all"
    rearm: bool = True

    @property
    def relative(self) -> bool:
        if self.type:
            return self.type == "relative"
        return bool(self.relative_to or self.tiers or self.offset)


class DomainSpec(Spec):
    """Schedules that act on the records of one SQL database."""

    name: Text
    version: Text = ""
    description: Text = ""
    time_zone: Setting = "UTC"
    database: Deliberate = Field(default=None, description="A sqlite: or postgresql: URL.")
    audit_table: Setting = AUDIT
    heartbeat: Setting = "60 seconds"
    retention_days: Days | None = None
    resources: dict[str, ResourceSpec] = {}
    people: PeopleSpec | None = None
    channels: dict[str, Text] = Field(
        default={}, description="Apprise URLs with {address}, or file:PATH."
    )
    rules: dict[str, RuleSpec] = {}
    notifications: dict[str, StandaloneSpec] = {}
    schedules: dict[str, ScheduleSpec] = {}
