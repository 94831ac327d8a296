//! The kinds of value that settings take.

use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Deserializer, de};
use transom_agent::MAX_NODE_NAME;

/// A value that is parsed in one way from flags, variables and the file.
#[derive(Clone, Copy)]
pub struct Text<T>(pub T);

impl<T: FromStr<Err: Display>> FromStr for Text<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|error: T::Err| error.to_string())
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(from)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            _ => return Err(de::Error::custom("expected a string or a number")),
        };
        text.parse().map_err(de::Error::custom)
    }
}

#[derive(Clone, Copy)]
pub struct Endpoint(pub SocketAddr);

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |why: String| format!("{why}; give HOST:PORT, such as 127.0.0.1:9477");
        let found = text.to_socket_addrs().map_err(|error| wrong(error.to_string()))?;
        found.min().map(Self).ok_or_else(|| wrong("the host has no address".into()))
    }
}

#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl FromStr for Seconds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let seconds = text.parse().ok().filter(|seconds| (0.1..=1e6).contains(seconds));
        let seconds = seconds.ok_or("expected a number of seconds, from 0.1 to 1000000")?;
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        ValueEnum::from_str(text, true).map_err(|_| "expected text or json")
    }
}

#[derive(Clone, Copy)]
pub struct Within<const MIN: u8, const MAX: u8>(pub u8);

impl<const MIN: u8, const MAX: u8> FromStr for Within<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from {MIN} to {MAX}"))
    }
}

#[derive(Clone, Copy)]
pub struct Partition(pub u16);

impl FromStr for Partition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = match text.to_lowercase().strip_prefix("0x") {
            Some(hex) => u16::from_str_radix(hex, 16),
            None => text.parse(),
        };
        key.map(Self).map_err(|_| "expected a 16-bit number, such as 0x8001")
    }
}

#[derive(Clone)]
pub struct NodeName(pub String);

impl FromStr for NodeName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fits = (1..=MAX_NODE_NAME).contains(&text.len());
        fits.then(|| Self(text.into())).ok_or(format!("expected from 1 to {MAX_NODE_NAME} bytes"))
    }
}
