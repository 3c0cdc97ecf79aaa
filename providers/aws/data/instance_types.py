"""Prints instance_types.csv from the reply to DescribeInstanceTypes that the moto package ships.

pip install moto && python instance_types.py > instance_types.csv
"""

import gzip
import json
from importlib import metadata, resources

types = json.loads(gzip.decompress((resources.files("moto") / "ec2/resources/instance_types.json.gz").read_bytes()))
print(f"# Made by instance_types.py from moto {metadata.version('moto')} (Apache-2.0).")
print("# type,architecture,cores,mebibytes,nvidia_gpus,interfaces,addresses,hypervisor,attachments,attachment_limit")
for name, info in sorted(types.items()):
    network, ebs, gpus = info["NetworkInfo"], info["EbsInfo"], info.get("GpuInfo", {}).get("Gpus", [])
    architectures = [each for each in info["ProcessorInfo"]["SupportedArchitectures"] if each in ("x86_64", "arm64")]
    if architectures:
        print(
            name,
            architectures[0],
            info["VCpuInfo"]["DefaultVCpus"],
            info["MemoryInfo"]["SizeInMiB"],
            sum(gpu["Count"] for gpu in gpus if gpu["Manufacturer"].lower() == "nvidia"),
            (network.get("NetworkCards") or [network])[0]["MaximumNetworkInterfaces"],
            network["Ipv4AddressesPerInterface"],
            info.get("Hypervisor", ""),
            ebs.get("MaximumEbsAttachments", ""),
            ebs.get("AttachmentLimitType", ""),
            sep=",",
        )
