//! The services that a terminal console is attached to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use labguard_audit::stop::get_stop_reason;
use labguard_ipc::Channel;
use labguard_supervisor::{ConsoleMessage, Instruction, Listing, Notice};

use super::{Client, Place};

pub struct Services {
    pub(super) place: Place,
    pub(super) channels: BTreeMap<PathBuf, Channel>,
}

impl Services {
    pub fn at(place: Place) -> Result<Self> {
        let named = place.client().map(Client::console).transpose()?;
        Ok(Self { place, channels: named.map(|channel| (PathBuf::new(), channel)).into_iter().collect() })
    }

    pub(super) fn look_for_more(&mut self) {
        for socket in self.place.private_sockets() {
            if !self.channels.contains_key(&socket) {
                self.channels.extend(Client::at(&socket).console().map(|channel| (socket, channel)));
            }
        }
    }

    /// What there is to list without asking a service.
    pub(super) fn own_listing(&self) -> Listing {
        Listing { stopped: self.place.states().iter().find_map(get_stop_reason), ..Listing::default() }
    }

    pub fn listing(mut self) -> Result<Listing> {
        self.look_for_more();
        let mut whole = self.own_listing();
        for channel in self.channels.values_mut() {
            channel.send(&ConsoleMessage::new(Instruction::List))?;
            while let Some(notice) = channel.receive()? {
                if let Notice::Listing(listing) = notice {
                    whole.jobs.extend(listing.jobs);
                    whole.grants.extend(listing.grants);
                    (whole.stopped, whole.lab) = (listing.stopped, listing.lab);
                    break;
                }
            }
        }
        Ok(whole)
    }
}
