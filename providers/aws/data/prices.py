"""Prints prices.csv from the prices that Karpenter's AWS provider has read from AWS's Price List service.

python prices.py < karpenter-provider-aws/pkg/providers/pricing/zz_generated.pricing_aws.go > prices.csv
"""

import re
import sys

source = sys.stdin.read()
header = re.search(r"generated at ([0-9-]+)T\S+ for (\S+)", source)
if header is None:
    sys.exit("the input does not say when and for which region it was generated")
date, region = header.groups()
print(f"# {region} on {date}")
print("# Made by prices.py from aws/karpenter-provider-aws (Apache-2.0).")
print("# type,US dollars an hour for Linux on demand")
for name, price in sorted(re.findall(r'"([a-z0-9-]+\.[a-z0-9-]+)": ([0-9.]+)', source)):
    if float(price) > 0:
        print(name, float(price), sep=",")
