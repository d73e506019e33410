"""wrong-direction, swapped-arguments, wrong-memory and pitch-ignored."""

from case_checks import DELIVERED, CaseTests, Correct, Fault

FIX_ALL = {"MEMGUARD_RULES": "swapped-arguments=fix,wrong-memory=fix,pitch-ignored=fix"}
PADDING_MIXED_IN = {"result": 0, "bytes": "wrong", "pitch": 1024}


def mislabelled(name, call, **details):
    return Fault(name, "wrong-direction", "fixed", call, **details)


def swapped(name, call="cuMemcpyDtoH", action="refused", twin=None, **details):
    says = [3000, "at_source", "at_destination"]
    return Fault(name, "swapped-arguments", action, call, twin=twin, says=says, **details)


def wrong_memory(name, call, action, **details):
    return Fault(name, "wrong-memory", action, call, **details)


def padded(name, call, action, **details):
    says = [528, 66, 1024, "Scene::pitched"]
    details.update(bare=PADDING_MIXED_IN, says=says, ranges=[("pitched", "live")])
    return Fault(name, "pitch-ignored", action, call, **details)


class TestDirections(CaseTests):
    program = "direction_cases"
    faults = [
        mislabelled("rows_downloaded_as_uploads", "cuMemcpyHtoD", count=66, says=[528, "Scene::pitched"]),
        mislabelled("upload_into_fresh_memory", "cuMemcpyDtoH", says=[3000, "allocate_device"]),
        mislabelled("download_of_a_kernels_output", "cuMemcpyHtoD"),
        mislabelled("rows_in_2d", "cuMemcpy2DUnaligned"),
        mislabelled("queued_download", "cuMemcpyHtoDAsync", bare={"result": 1}),
        mislabelled("site_keeps_its_verdict", "cuMemcpyDtoH", count=2, twin=None),
        swapped("upload_over_copied_data", twin=DELIVERED),
        swapped("upload_over_filled_data"),
        swapped("upload_after_a_kernel"),
        swapped("upload_after_a_graph"),
        swapped("upload_into_shared_memory"),
        swapped("download_over_host_data", "cuMemcpyHtoD", twin=DELIVERED),
        swapped("download_of_fresh_memory", "cuMemcpyHtoD"),
        swapped("upload_over_copied_data", action="fixed", env=FIX_ALL),
        swapped("download_over_host_data", "cuMemcpyHtoD", "fixed", env=FIX_ALL),
        wrong_memory("host_source_labelled_device", "cuMemcpyDtoD", "refused", says=[3000, "at_source"]),
        wrong_memory("host_destination_labelled_device", "cuMemcpyHtoD", "refused", says=["at_destination"]),
        wrong_memory("upload_into_the_pointer_variable", "cuMemcpyHtoD", "refused", twin=None),
        wrong_memory("host_source_labelled_device", "cuMemcpyDtoD", "fixed", env=FIX_ALL),
        wrong_memory("host_destination_labelled_device", "cuMemcpyHtoD", "fixed", env=FIX_ALL),
        wrong_memory("upload_into_the_pointer_variable", "cuMemcpyHtoD", "refused", twin=None, env=FIX_ALL),
        padded("padded_image_download", "cuMemcpyDtoH", "reported", guarded=PADDING_MIXED_IN),
        padded("padded_image_upload", "cuMemcpyHtoD", "reported", guarded=PADDING_MIXED_IN),
        padded("padded_image_download", "cuMemcpyDtoH", "fixed", env=FIX_ALL),
        padded("padded_image_upload", "cuMemcpyHtoD", "fixed", env=FIX_ALL),
    ]
    correct = [
        Correct("whole_padded_image"),
        Correct("image_without_padding"),
        Correct("pinned_upload_labelled_download"),
        Correct("device_source_labelled_host"),
    ]
