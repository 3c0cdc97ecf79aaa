//! Loopback ports for programs that must be told where to listen.

use std::net::{Ipv4Addr, SocketAddr, TcpStream, UdpSocket};
use std::ops::Range;

/// Below every system's ephemeral range, so that no outgoing connection takes a port before its program binds it.
const CANDIDATES: Range<u16> = 20_000..32_000;

/// A free TCP port that no other test is given while this value lives.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number: a lock that holds across processes and ends with its owner.
    _claim: UdpSocket,
}

impl Port {
    /// Finds a port and claims it.
    pub fn reserve() -> Self {
        (0..1000).find_map(|_| Self::claim(fastrand::u16(CANDIDATES))).expect("a loopback port is free")
    }

    fn claim(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let claim = UdpSocket::bind(address).ok()?;
        TcpStream::connect(address).is_err().then_some(Self { address, _claim: claim })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// `127.0.0.1` and the port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
