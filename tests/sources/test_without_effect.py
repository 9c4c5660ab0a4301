import pytest

from headrace.connector.registry import settings_model


@pytest.mark.parametrize(
    ("source_type", "needed", "ignored"),
    [
        ("pi", {"topics": {"a": {"nameFilter": "*"}}}, {"HeartbeatInterval": 5, "AllowedLatency": "00:00:05"}),
        ("canary", {}, {"allowedLatency": 5}),
        ("timebase", {"datasets": {"a": {"dataset": "A"}}}, {"ClientName": "Mill"}),
        ("opcua", {}, {"ReconnectPeriodMaximum": 15000}),
    ],
)
def test_another_products_setting_is_accepted_and_changes_nothing(source_type, needed, ignored):
    model = settings_model(source_type)
    assert model.model_validate(needed | ignored) == model.model_validate(needed)
