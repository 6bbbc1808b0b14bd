mod cloud;
mod driver;
mod logins;
mod requests;
